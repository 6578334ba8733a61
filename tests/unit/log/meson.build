test('log', executable('log_test', 'log_test.cc', dependencies: [volume, support, testing]))
test(
  'commit_view',
  executable('commit_view_test', 'commit_view_test.cc', dependencies: [volume, support, testing]),
)
