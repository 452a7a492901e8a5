cli = declare_dependency(
  link_with: static_library('metafs-cli', 'cli.c', dependencies: base),
  include_directories: '.',
  dependencies: base,
)

display_dependencies = [cli, core, smartcols, meson.get_compiler('c').find_library('m')]
display = declare_dependency(
  link_with: static_library('metafs-display', 'display.c', dependencies: display_dependencies),
  dependencies: display_dependencies,
)

block_report = declare_dependency(
  link_with: static_library('metafs-block-report', 'block_report.c', dependencies: [display, jansson]),
  dependencies: [display, jansson],
)

mount_table = declare_dependency(
  link_with: static_library('metafs-mount-table', 'mount_table.c', dependencies: [cli, libmount]),
  dependencies: [cli, libmount],
)

sbin = get_option('sbindir')
create_metafs = executable('create_metafs', ['create_metafs.c', 'create_summary.c'], dependencies: display, install: true, install_dir: sbin)
fuse_metafs = executable('fuse_metafs', 'fuse_metafs.c', dependencies: [cli, daemon], install: true, install_dir: sbin)
check_metafs = executable('check_metafs', 'check_metafs.c', 'check_output.c', dependencies: [block_report], install: true, install_dir: sbin)

# What mount(8) and umount(8) call; packaging/ adds their other names.
system_helpers = [
  executable('mount.metafs', 'mount_metafs.c', 'mount_existing.c', 'mount_fstab.c', 'mount_helper.c', dependencies: [daemon, mount_table], install: true, install_dir: sbin),
  executable('umount.metafs', 'umount_metafs.c', 'mount_helper.c', dependencies: [daemon, mount_table], install: true, install_dir: sbin),
]

# What the udev rule runs.
metafs_id = executable('metafs_id', 'metafs_id.c', dependencies: [cli, core], install: true, install_dir: get_option('libexecdir'))

subdir('media')
subdir('metafsctl')
