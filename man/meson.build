scdoc = find_program('scdoc')

pages = []
pages += ['check_metafs.8']
pages += ['create_metafs.8']
pages += ['metafs.5', 'fuse_metafs.8', 'mount.metafs.8', 'umount.metafs.8', 'mkfs.metafs.8', 'fsck.metafs.8']
pages += ['metafsctl.8']
pages += ['libmetafs-stream.3'] + (with_media ? ['libmetafs-media.3', 'metafs_media.1'] : [])

foreach page : pages
  custom_target(
    input: page + '.scd',
    output: page,
    command: [scdoc],
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
