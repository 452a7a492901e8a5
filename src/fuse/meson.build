daemon = declare_dependency(
  link_with: static_library(
    'metafs-fuse',
    files('control.c', 'daemon.c', 'exit_watch.c', 'options.c', 'requests.c', 'utab.c', 'workers.c'),
    c_args: '-Wno-unused-parameter', # libfuse dictates the handlers' signatures
    dependencies: [core, fuse, libmount],
  ),
  dependencies: [core, fuse, libmount],
)
