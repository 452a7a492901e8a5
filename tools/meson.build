subdir('media')
