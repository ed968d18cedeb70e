from .launchers.call import launch as launch
from .reports.report import report as report
from .tuning.search import tune as tune
