# The model and its random operations, for any test that has a Vfs.
vfs_model = declare_dependency(
  dependencies: vfs,
  link_with: static_library(
    'vfs_model',
    files('image.cc', 'model.cc', 'random_operations.cc'),
    dependencies: vfs,
  ),
)

test(
  'vfs',
  executable(
    'vfs_test',
    files('fuse_test.cc', 'model_test.cc', 'packing_test.cc', 'rig.cc', 'vfs_test.cc'),
    dependencies: [fuse, maintenance, vfs_model, support, testing],
  ),
  timeout: 120,
)
