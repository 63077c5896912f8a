# yaml-language-server: $schema=../../stack.schema.json
# Waits until an endpoint serves the certificate that cert-manager issued.
config:
  runbooks:certificates:
    shop:
      certificate: shop/web
      url: https://shop.example.com
      minRemaining: 14d
