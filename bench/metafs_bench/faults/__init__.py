"""Power cuts, damage, a full disk and a lost stick, on real mounts of simulated devices."""
