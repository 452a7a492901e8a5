cmocka = dependency('cmocka')

subdir('support')
subdir('mount')
subdir('client')
subdir('bench')
