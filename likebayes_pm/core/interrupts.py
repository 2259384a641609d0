from likebayes_pm.core.kernels import check_signals as check_signals  # MOVED
