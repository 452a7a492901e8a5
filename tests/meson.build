cmocka = dependency('cmocka')

subdir('support')
subdir('mount')
subdir('install')
subdir('client')
subdir('bench')
subdir('fuzz')
