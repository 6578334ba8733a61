test('fuse', executable('fuse_test', 'fuse_test.cc', dependencies: [fuse, testing]))
