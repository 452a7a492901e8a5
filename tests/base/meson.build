test('base', executable('test_base', 'test_base.c', dependencies: workload), suite: 'unit', timeout: 300)
