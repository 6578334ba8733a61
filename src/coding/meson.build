subdir('gf')
subdir('schemes')
