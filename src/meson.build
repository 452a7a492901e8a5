subdir('base')

core_sources = []
subdir('device')
subdir('data')
subdir('meta')
subdir('fs')
subdir('check')

core_dependencies = [base, blkid, uuid]
core = declare_dependency(
  link_with: static_library('metafs-core', core_sources, dependencies: core_dependencies),
  dependencies: core_dependencies,
)

subdir('fuse')
subdir('client')
