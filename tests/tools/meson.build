stick_model = files('../../bench/mediasim/model.c')
libm = meson.get_compiler('c').find_library('m')

foreach name, more : {'fill': [], 'probe': stick_model, 'report': []}
  test(
    'tools-' + name,
    executable(
      'test_' + name,
      ['test_@0@.c'.format(name), more],
      include_directories: '../../bench',
      dependencies: [support, libm],
    ),
    suite: 'tools',
    timeout: 120,
  )
endforeach

foreach name : ['bad_input', 'block_reports', 'create', 'devices']
  test(
    'tools-' + name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: mount_env,
    depends: [check_metafs, create_metafs, fuse_metafs],
    suite: 'tools',
    # Its mount namespace would keep a copy of other tests' mounts, and so their daemons, alive.
    is_parallel: name != 'bad_input',
    timeout: 300,
  )
endforeach
