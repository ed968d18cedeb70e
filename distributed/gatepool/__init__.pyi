from .bench.run import benchmark as benchmark
from .config.loading import recipes as recipes
from .data.inspection import inspect as inspect
from .data.packing import pack as pack
from .doctor.run import diagnose as diagnose
from .engine.evaluation import evaluate as evaluate
from .engine.exporting import export as export
from .engine.extraction import extract as extract
from .engine.model import Model as Model
from .engine.model import load as load
from .engine.prediction import predict as predict
from .engine.prediction import write_predictions as write_predictions
from .engine.searching import search as search
from .engine.training import train as train
from .errors import GatepoolError as GatepoolError
from .errors import Stopped as Stopped

__version__: str
