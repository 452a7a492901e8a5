test('shadow', executable('test_shadow', 'test_shadow.c', dependencies: workload), suite: 'unit', timeout: 300)
