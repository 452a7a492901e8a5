support = declare_dependency(
  link_with: static_library(
    'metafs-test-support',
    files('memdev.c', 'rig.c'),
    include_directories: '..',
    dependencies: [cmocka, core],
  ),
  include_directories: '..',
  dependencies: [cmocka, core],
)
