"""The admin API for channels."""

from tollway.gateway.shared_api.channels import list_channels, show_channel
from tollway.gateway.web.http import Access, Routes
from tollway.operations.channels import ChannelQuery

routes = Routes("admin")

routes("GET", "/channels", Access.ADMIN_READ, query=ChannelQuery)(list_channels)
routes("GET", "/channels/{id}", Access.ADMIN_READ)(show_channel)
