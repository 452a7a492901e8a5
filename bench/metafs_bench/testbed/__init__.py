"""Devices, the filesystems that go on them, and mounting them. Shared by the benchmarks and the fault tests."""
