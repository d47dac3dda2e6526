camshaft_component(cpu)
camshaft_optimize(thread_pool.cpp)
