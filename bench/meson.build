mediasim = executable(
  'mediasim',
  'mediasim/image.c',
  'mediasim/mediasim.c',
  'mediasim/model.c',
  c_args: '-Wno-unused-parameter', # libfuse fixes the handlers' signatures
  dependencies: [fuse, meson.get_compiler('c').find_library('m')],
)

scale_driver = executable(
  'scale_driver',
  'scale/driver.c',
  'scale/sparse.c',
  'scale/videos.c',
  dependencies: [core, jansson],
)

faulttest = find_program('metafs-faulttest')
