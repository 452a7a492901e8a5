#include "schema/xattr.h"

int xattr_head_decode(const struct record *record, struct xattr_head *head)
{
	struct reader in = reader_over(record->value, record->length);

	head->name.length = get_bounded(&in, NAME_MAX_BYTES);
	head->name.data = get_bytes(&in, head->name.length);
	head->value_bytes = get_bounded(&in, XATTR_MAX_BYTES);
	head->first_fragment = (struct span){ in.at, in.left };
	if (in.failed || !head->name.length || memchr(head->name.data, '\0', head->name.length) ||
	    in.left != MIN(head->value_bytes, XATTR_FRAGMENT_BYTES))
		return -EUCLEAN;
	return 0;
}

uint64_t xattr_first_minor(uint64_t seed, struct span name)
{
	return round_down(checksum_seeded(name.data, name.length, seed) >> 16,
			  XATTR_COLLISIONS * XATTR_FRAGMENTS);
}
