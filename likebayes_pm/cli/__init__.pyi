from .factories import catalogue as catalogue
