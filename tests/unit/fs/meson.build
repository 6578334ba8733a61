# The model and its random operations, for any test that has a Vfs.
vfs_model = declare_dependency(
  dependencies: fs,
  link_with: static_library(
    'vfs_model',
    files('image.cc', 'model.cc', 'random_operations.cc'),
    dependencies: fs,
  ),
)

test(
  'fs',
  executable(
    'fs_test',
    files(
      'merging_test.cc',
      'model_test.cc',
      'packing_test.cc',
      'policy_rules_test.cc',
      'read_ahead_test.cc',
      'rig.cc',
      'vfs_test.cc',
    ),
    dependencies: [jobs, vfs_model, support, testing],
  ),
  timeout: 120,
)
