cli = declare_dependency(
  link_with: static_library('metafs-cli', 'cli.c', dependencies: base),
  include_directories: '.',
  dependencies: base,
)

sbin = get_option('sbindir')
create_metafs = executable('create_metafs', 'create_metafs.c', dependencies: [cli, core], install: true, install_dir: sbin)
fuse_metafs = executable('fuse_metafs', 'fuse_metafs.c', dependencies: [cli, daemon], install: true, install_dir: sbin)

subdir('media')
