simulation = declare_dependency(
  dependencies: [daemon, vfs_model, support],
  link_with: static_library(
    'simulation',
    files(
      'administration_actions.cc',
      'ancestry.cc',
      'coverage.cc',
      'disk_actions.cc',
      'everyday_actions.cc',
      'fault_actions.cc',
      'hardship_actions.cc',
      'idle_spell.cc',
      'job_actions.cc',
      'jobs.cc',
      'layout.cc',
      'member_change.cc',
      'merge_check.cc',
      'network.cc',
      'oracle.cc',
      'overwrite.cc',
      'point_oracle.cc',
      'scratch_directory.cc',
      'seeds.cc',
      'simulated_disk.cc',
      'simulation.cc',
      'snapshot_actions.cc',
      'snapshot_oracle.cc',
      'status_check.cc',
      'world.cc',
      'world_disk.cc',
      'world_merges.cc',
      'world_mounts.cc',
    ),
    dependencies: [daemon, vfs_model, support],
  ),
)

test(
  'simulation',
  executable('simulate', 'main.cc', dependencies: simulation),
  args: ['0', '300'],
  timeout: 400,
)
test(
  'self',
  executable('simulation_test', 'simulation_test.cc', dependencies: [simulation, testing]),
  timeout: 200,
)
test(
  'scenarios',
  executable(
    'scenario_test',
    files(
      'idle_scenarios.cc',
      'history_scenarios.cc',
      'job_scenarios.cc',
      'journal_scenarios.cc',
      'key_scenarios.cc',
      'log_scenarios.cc',
      'offline_scenarios.cc',
      'status_scenarios.cc',
    ),
    dependencies: [simulation, testing],
  ),
)
test(
  'forks',
  executable(
    'fork_test',
    files('fork_test.cc', 'join_test.cc', 'synced_machines.cc'),
    dependencies: [simulation, testing],
  ),
  timeout: 400,
)
test('markers', executable('markers_test', 'markers_test.cc', dependencies: [simulation, testing]))

subdir('many')
