"""Benchmarks and fault tests of MetaFS and its peers, on real or simulated devices."""
