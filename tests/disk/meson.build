test('scheduler', executable('test_scheduler', 'test_scheduler.c', dependencies: workload), suite: ['unit', 'threads'], timeout: 300)
