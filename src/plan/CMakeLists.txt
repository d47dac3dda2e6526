camshaft_component(plan)
camshaft_optimize(executor.cpp workspace.cpp segment.cpp)
