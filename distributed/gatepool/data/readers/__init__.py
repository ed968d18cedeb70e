"""One reader for each kind of modality: rows of an index to a padded batch on the device."""

from gatepool.data.readers.base import Reader
from gatepool.data.readers.features import FeatureReader
from gatepool.data.readers.pictures import PictureReader
from gatepool.data.readers.sound import SoundReader
from gatepool.data.readers.text import TextReader
from gatepool.schema import Kind

READERS: dict[Kind, type[Reader]] = {
    "features": FeatureReader,
    "pictures": PictureReader,
    "sound": SoundReader,
    "text": TextReader,
}
