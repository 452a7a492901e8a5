cmocka = dependency('cmocka')

subdir('mount')
subdir('client')
subdir('bench')
