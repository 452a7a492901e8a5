"""MetaFS at the size of real libraries, beside its targets."""
