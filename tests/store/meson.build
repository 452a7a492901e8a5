test('store', executable('test_store', 'test_store.c', dependencies: workload), suite: 'unit', timeout: 300)
