camshaft_component(plan)
camshaft_optimize(workspace.cpp segment.cpp)
