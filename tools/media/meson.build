if with_media
  metafs_media = executable(
    'metafs_media',
    ['metafs_media.c', media_copy_source, media_play_source],
    dependencies: [cli, jansson, libav, libmetafs_media, smartcols],
    install: true,
  )
endif
