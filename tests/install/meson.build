foreach name : ['installed', 'mount_helper']
  test(
    'install-' + name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: mount_env,
    depends: [check_metafs, create_metafs, fuse_metafs, metafs_id, metafsctl, system_helpers],
    suite: 'install',
    timeout: 300,
  )
endforeach
