daemon = declare_dependency(
  dependencies: maintenance,
  link_with: static_library(
    'daemon',
    files(
      'administration.cc',
      'claimant.cc',
      'committer.cc',
      'daemon.cc',
      'job_gate.cc',
      'open_volume.cc',
      'reader.cc',
      'recorded_policies.cc',
      'recovery.cc',
      'spool.cc',
      'state_directory.cc',
      'status.cc',
      'timer.cc',
      'writer.cc',
    ),
    dependencies: maintenance,
  ),
)
