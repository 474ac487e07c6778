from .api import latex as latex
from .api import write as write
