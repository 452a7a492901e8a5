support = declare_dependency(
  link_with: static_library(
    'metafs-test-support',
    files('memdev.c', 'rig.c', 'rig_disks.c'),
    # The C library copies a page faster than the code that the compiler puts in its place.
    c_args: '-fno-builtin-memcpy',
    include_directories: '..',
    dependencies: [cmocka, core],
  ),
  include_directories: '..',
  dependencies: [cmocka, core],
)

workload = declare_dependency(
  link_with: static_library(
    'metafs-test-workload',
    files('comparison.c', 'disk_work.c', 'model.c', 'snapshot_work.c', 'workload.c'),
    dependencies: support,
  ),
  dependencies: support,
)

recycling = declare_dependency(sources: files('recycling.c'), link_args: '-Wl,--wrap=mmap64,--wrap=munmap')

# meson has malloc fill all memory, which nearly doubles the time of a test that mounts thousands of times.
unperturbed = ['MALLOC_PERTURB_=0']

# For the tests that run programs.
pytest = find_program('/usr/bin/python3')
pytest_args = ['-B', '-m', 'pytest', '-q', '-p', 'no:cacheprovider']
mount_env = {
  'METAFS_BUILD': meson.project_build_root(),
  'METAFS_LIBFUSE': fuse.version(),
  'PYTHONPATH': meson.current_source_dir(),
}
