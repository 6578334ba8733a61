# Each folder adds a test program for the layer of its name.
testing = [gtest, dependency('gmock')]

subdir('support')
subdir('scheme')
subdir('backends')
subdir('config')
subdir('store')
subdir('signing')
subdir('volume')
subdir('vfs')
subdir('daemon')
subdir('serve')
