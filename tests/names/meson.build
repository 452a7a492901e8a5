test('cookies', executable('test_cookies', 'test_cookies.c', dependencies: workload), suite: 'unit', timeout: 300)
