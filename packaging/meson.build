prefix = get_option('prefix')

install_symlink('mkfs.metafs', pointing_to: 'create_metafs', install_dir: sbin)
install_symlink('fsck.metafs', pointing_to: 'check_metafs', install_dir: sbin)

# The kernel calls the type fuse.metafs, and people call it metafs.
foreach verb : ['mount', 'umount', 'mkfs', 'fsck']
  helper = verb + '.metafs'
  alias = verb + '.fuse.metafs'
  install_symlink(alias, pointing_to: helper, install_dir: sbin)
  install_symlink(alias + '.8', pointing_to: helper + '.8', install_dir: get_option('mandir') / 'man8')

  # mount(8) and umount(8) look in /sbin only. Any other prefix is private, and is left so.
  if prefix == '/usr/local' and verb.endswith('mount')
    foreach name : [helper, alias]
      install_symlink(name, pointing_to: prefix / sbin / helper, install_dir: '/sbin')
    endforeach
  endif
endforeach

install_data('metafs-rescan@.service', 'metafs-scrub@.service', 'metafs-scrub@.timer', install_dir: 'lib/systemd/system')

configure_file(
  input: '69-metafs.rules.in',
  output: '69-metafs.rules',
  configuration: {'metafs_id': prefix / get_option('libexecdir') / 'metafs_id'},
  install_dir: 'lib/udev/rules.d',
)

completions = get_option('datadir') / 'bash-completion' / 'completions'
install_data('completion.bash', rename: 'metafsctl', install_dir: completions)
foreach name : ['create_metafs', 'fuse_metafs', 'check_metafs'] + (with_media ? ['metafs_media'] : [])
  install_symlink(name, pointing_to: 'metafsctl', install_dir: completions)
endforeach
