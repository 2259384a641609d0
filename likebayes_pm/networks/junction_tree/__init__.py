"""Exact inference in discrete networks: elimination orders, junction trees and message passing."""
