cmocka = dependency('cmocka')

subdir('client')
subdir('bench')
