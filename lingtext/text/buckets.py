"""The bucket counter, under the name that other packages import."""

from lingtext.kernels.counting import count_buckets as count_buckets
