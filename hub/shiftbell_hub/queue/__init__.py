"""The one work queue, which serves `invoke`, `dispatch: queue` and reactions."""
