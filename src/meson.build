subdir('base')
subdir('client')
