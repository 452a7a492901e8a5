cmocka = dependency('cmocka')

subdir('support')

# A folder of src/ each.
subdir('base')
subdir('store')
subdir('disk')
subdir('space')
subdir('shadow')
subdir('names')
subdir('file')
subdir('volume')
subdir('pool')
subdir('parity')
subdir('admin')
subdir('check')
subdir('fuse')
subdir('client')

# The programs, and the product as a whole.
subdir('tools')
subdir('install')
subdir('compat')
subdir('fuzz')
subdir('bench')
