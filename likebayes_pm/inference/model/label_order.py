from likebayes_pm.inference.model.provenance import record_in_order as record_in_order  # MOVED
from likebayes_pm.inference.model.provenance import recorded_labels as recorded_labels  # MOVED
