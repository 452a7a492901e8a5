cmocka = dependency('cmocka')

subdir('support')
subdir('mount')
subdir('install')
subdir('ctl')
subdir('client')
subdir('bench')
subdir('fuzz')
