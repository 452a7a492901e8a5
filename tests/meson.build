cmocka = dependency('cmocka')

subdir('client')
