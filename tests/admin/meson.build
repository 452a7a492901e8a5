foreach name : ['arrays', 'discover', 'list', 'pools']
  test(
    'admin-' + name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: mount_env,
    depends: [check_metafs, create_metafs, fuse_metafs, metafs_id, metafsctl, system_helpers],
    suite: 'admin',
    timeout: 300,
  )
endforeach
