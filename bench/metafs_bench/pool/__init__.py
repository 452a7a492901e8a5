"""metafs-pool: what a volume of several disks promises, measured on simulated ones."""
