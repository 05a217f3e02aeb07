"""What is learnt. A task owns its examples, its loss and its evaluator: see `base`.

A new task with labels on vertices is a `Labelling` that a `VertexTask` returns. The shortest way is
to subclass one from `regression` or `classification`. For other examples, subclass `Task` itself.
"""
